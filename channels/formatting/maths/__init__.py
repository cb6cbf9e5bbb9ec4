"""LaTeX in the model's answers. `formulas.py` finds it; `unicode_text.py` and `mathml.py` render it."""
