"""The one generation loop. Synchronous, and blind to HTTP, chat and the back end's library."""
