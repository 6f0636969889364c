"""The command line: options in, one API call, output. Nothing else prints."""
