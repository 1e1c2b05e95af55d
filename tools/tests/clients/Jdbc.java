import java.math.BigDecimal;
import java.sql.*;
import java.util.ArrayList;
import java.util.List;

/** Metadata, batches and fetch size, on the objects of shop.sql. Arguments: URL, user, password. */
public class Jdbc {
    static void expect(String wanted, ResultSet rows, String... columns) throws SQLException {
        List<String> found = new ArrayList<>();
        while (rows.next()) {
            List<String> row = new ArrayList<>();
            for (String column : columns) row.add(rows.getString(column));
            found.add(String.join(" ", row));
        }
        if (!String.join(", ", found).contains(wanted)) throw new AssertionError(found + " lacks " + wanted);
    }

    static void metadata(DatabaseMetaData about) throws SQLException {
        expect("public, shop", about.getSchemas(), "TABLE_SCHEM");
        expect("test_drivers", about.getCatalogs(), "TABLE_CAT");
        expect("customers TABLE Who buys", about.getTables(null, "public", "%", null), "TABLE_NAME", "TABLE_TYPE", "REMARKS");
        expect("id serial 10, name varchar 20, credit numeric 10, tags _text",
                about.getColumns(null, "public", "customers", "%"), "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE");
        expect("id customers_pkey", about.getPrimaryKeys(null, "public", "customers"), "COLUMN_NAME", "PK_NAME");
        expect("customers id customer", about.getImportedKeys(null, "shop", "orders"), "PKTABLE_NAME", "PKCOLUMN_NAME", "FKCOLUMN_NAME");
        expect("by_name name", about.getIndexInfo(null, "public", "customers", false, false), "INDEX_NAME", "COLUMN_NAME");
        expect("clerk SELECT", about.getTablePrivileges(null, "public", "rich"), "GRANTEE", "PRIVILEGE");
        expect("twice", about.getFunctions(null, "public", "%"), "FUNCTION_NAME");
        expect("n int4", about.getFunctionColumns(null, "public", "twice", "%"), "COLUMN_NAME", "TYPE_NAME");
        expect("id", about.getBestRowIdentifier(null, "public", "customers", 0, false), "COLUMN_NAME");
        expect("_int4 2003", about.getTypeInfo(), "TYPE_NAME", "DATA_TYPE");
        if (about.getMaxTableNameLength() != 63 || about.getSQLKeywords().isEmpty()) throw new AssertionError("limits");
    }

    static void rows(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        connection.createStatement().execute("CREATE TABLE batch (id serial, n int NOT NULL, price numeric(8,2), list int[])");
        PreparedStatement insert = connection.prepareStatement("INSERT INTO batch (n, price, list) VALUES (?, ?, ?)", new String[] {"id"});
        for (int n = 0; n < 200; n++) {
            insert.setInt(1, n);
            insert.setBigDecimal(2, BigDecimal.valueOf(n, 2));
            insert.setArray(3, connection.createArrayOf("int4", new Integer[] {n}));
            insert.addBatch();
        }
        insert.executeBatch();
        expect("199, 200", insert.getGeneratedKeys(), "id");
        PreparedStatement select = connection.prepareStatement("SELECT n, price, list FROM batch WHERE n >= ? ORDER BY n");
        select.setFetchSize(7);
        // From its fifth run a statement is prepared on the server, with binary results.
        for (int run = 0; run < 6; run++) {
            select.setInt(1, 150);
            expect("198 1.98, 199 1.99", select.executeQuery(), "n", "price");
        }
        ResultSetMetaData shape = select.getMetaData();
        if (shape.isNullable(1) != ResultSetMetaData.columnNoNulls || shape.getScale(2) != 2) throw new AssertionError("shape");
        connection.commit();
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            metadata(connection.getMetaData());
            rows(connection);
        }
    }
}
