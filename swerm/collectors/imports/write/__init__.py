"""Changes the store: new revisions of rows, published labels, retirements, and the rows of other stores."""
