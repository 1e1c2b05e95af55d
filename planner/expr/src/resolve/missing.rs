//! PostgreSQL's and Greenplum's functions that we lack, so that calling one is "not supported" and not "does not exist".

const NAMES: &str = "setseed xpath to_ascii notlike textlen dexp dlog1 dlog10 dround dtrunc cash_words \
    makeaclitem mxid_age row_security_active satisfies_hash_partition \
    enum_first enum_last enum_range \
    int4multirange int8multirange nummultirange datemultirange tsmultirange tstzmultirange multirange \
    range_agg range_intersect_agg group_id interval_bound linear_interpolate pivot_sum \
    abbrev area bound_box box center circle diagonal diameter height isclosed isopen line lseg npoints path pclose point \
    polygon popen radius slope width \
    numnode querytree setweight strip get_current_ts_config tsquery_phrase loread lowrite \
    has_foreign_data_wrapper_privilege has_parameter_privilege has_server_privilege \
    has_tablespace_privilege";

/// PostgreSQL keeps the names that start with `pg_` for itself.
const PREFIXES: &str = "pg_ gp_ get_ao_ matrix_ txid_ inet_ lo_ ts_ brin_ gin_ xml xpath hashfloat int2 int4 int8 float4 float8 numeric_";
const SUFFIXES: &str = "to_tsvector to_tsquery _to_xml _to_xmlschema _to_xml_and_xmlschema";

pub fn is_missing(name: &str) -> bool {
    NAMES.split(' ').any(|missing| missing == name)
        || PREFIXES.split(' ').any(|prefix| name.len() > prefix.len() && name.starts_with(prefix))
        || SUFFIXES.split(' ').any(|suffix| name.ends_with(suffix))
}
