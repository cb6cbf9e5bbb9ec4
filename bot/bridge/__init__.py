"""Between the channels and storage: intake on the way in, the publisher on the way out."""
