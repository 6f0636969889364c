"""Writing a table as a dataset for another tool. Each writer fills a folder, and returns notes."""
