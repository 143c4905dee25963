"""How to reach a service, written once for its source and its destination."""
