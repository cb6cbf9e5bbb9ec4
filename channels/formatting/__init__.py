"""Pure functions on Markdown that the channels share: splitting, mentions, safe HTML and maths."""
