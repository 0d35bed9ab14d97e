"""From a conversation to a prompt, and from the reply's text back to blocks."""
