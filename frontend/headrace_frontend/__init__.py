"""The pages: joining, signing in, and the API's reference."""
