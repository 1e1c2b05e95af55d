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
    has_tablespace_privilege to_regcollation to_regoper to_regoperator getpgusername like like_escape in_range \
    dcbrt dpow dsqrt amvalidate json_array_element json_array_element_text json_object_field json_object_field_text \
    jsonb_array_element jsonb_array_element_text jsonb_object_field jsonb_object_field_text jsonb_delete";

/// PostgreSQL keeps the names that start with `pg_` for itself.
const PREFIXES: &str = "pg_ gp_ get_ao_ matrix_ txid_ inet_ lo_ ts_ brin_ gin_ xml xpath network_ binary_upgrade_ int2 int4 int8 float4 float8 numeric_";
const SUFFIXES: &str = "to_tsvector to_tsquery _to_xml _to_xmlschema _to_xml_and_xmlschema";

/// The functions behind operators and indexes are named for an operation and its types, as `date_eq_timestamp` is.
const OPERATIONS: &str = "eq ne lt le gt ge cmp btcmp larger smaller pl pli mi mii mul div um and or not cat send \
    hash hashextended like nlike iclike icnlike regexeq regexne icregexeq icregexne \
    patternlt patternle patterngt patternge btpatterncmp subdiff canonical";
const TYPES: &str = "timestamptz timestamp timetz time daterange date interval tstzrange tsrange numrange numeric \
    int2 int4 int8 float4 float8 bool bytea bpchar varchar char name text jsonb json uuid inet cidr oidvector oid \
    record array range";

fn is_operation(name: &str) -> bool {
    let rest = TYPES.split(' ').fold(name.to_owned(), |rest, ty| rest.replace(ty, ""));
    let operation = rest.replace('_', "");
    rest != name && OPERATIONS.split(' ').any(|known| known == operation)
}

pub fn is_missing(name: &str) -> bool {
    NAMES.split(' ').any(|missing| missing == name)
        || PREFIXES.split(' ').any(|prefix| name.len() > prefix.len() && name.starts_with(prefix))
        || SUFFIXES.split(' ').any(|suffix| name.ends_with(suffix))
        || is_operation(name)
}
