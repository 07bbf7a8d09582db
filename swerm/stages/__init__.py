"""The stages. The CLI and the flows call these functions, and add nothing but the way of running them."""
