"""What the SDK and the server both use. The server imports no other private part of the SDK."""
