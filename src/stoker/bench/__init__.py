"""`stoker bench`: the same work for several OpenAI-compatible servers, taken in turn."""
