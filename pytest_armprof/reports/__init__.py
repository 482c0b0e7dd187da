"""Functions from a report to text: terminal, Markdown, HTML and trace."""
