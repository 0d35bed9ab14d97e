"""Writing and checking grammars. Only a worker follows them, token by token."""
