"""Reading and searching the web, without reaching what is private."""
