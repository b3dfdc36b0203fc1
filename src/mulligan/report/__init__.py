"""A run as one HTML file. The figures are worked out here, and the scripts in `static` only lay them out."""
