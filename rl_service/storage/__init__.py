"""Where results live: directories and storage URIs, and who may write to them."""
