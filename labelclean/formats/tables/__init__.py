"""Datasets whose labels are kept in tables: manifests, and the tables that other tools write."""
