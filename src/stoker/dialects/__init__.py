"""Pure translation between each API's wire format and the core's requests and events."""
