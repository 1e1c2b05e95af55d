//! SQL types on Arrow, their text and binary forms, errors, ids and the hash.
