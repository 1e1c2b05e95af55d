//! CSV, text and Parquet.
