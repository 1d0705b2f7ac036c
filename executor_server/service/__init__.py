"""The service behind every transport: it checks a request, has it run, and builds the reply."""
