"""The comparison of methods: what its results say."""
