"""The command line: options in, one workflow call, output. Nothing else prints."""
