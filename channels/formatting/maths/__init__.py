"""LaTeX in the model's answers: finding it, and showing it as Unicode or as MathML."""
