"""How each platform talks. No policy and no SQL."""
