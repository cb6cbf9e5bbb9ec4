"""`threadhand init`: asks the operator a few questions (`wizard.py`), and writes the first config."""
