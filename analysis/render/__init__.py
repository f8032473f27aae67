"""Output formats of a report: HTML, LaTeX, Markdown, CSV and figure files."""
