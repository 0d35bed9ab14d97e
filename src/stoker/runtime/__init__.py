"""Worker processes and the pool that holds them. It joins chat, the engine and a back end."""
