"""The web page. Its figures and words are made here, and templates/report draws them."""
