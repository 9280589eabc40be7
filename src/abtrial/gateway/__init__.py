"""All requests to model APIs pass here. It holds the keys, counts spend and logs each request."""
