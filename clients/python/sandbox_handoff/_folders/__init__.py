"""`push` and `pull`, by the rules of service/client/sync. The same test cases hold both to them."""
