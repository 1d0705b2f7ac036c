"""Other products' APIs, which the setting `http_apis` turns on. Each module has an `API`."""
