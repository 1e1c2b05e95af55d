//! Generic access to the expressions and columns of logical nodes.
