import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.*;

/** Sends script.sql through JDBC. Prints a digest of each answer, and the seconds on standard error. */
public class Send {
    public static void main(String[] arguments) throws Exception {
        String[] statements = Files.readString(Path.of("script.sql")).split(";\n");
        var env = System.getenv();
        String url = "jdbc:postgresql://" + env.get("PGHOST") + ":" + env.get("PGPORT") + "/" + env.get("PGDATABASE");
        try (Connection connection = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
            long start = System.nanoTime();
            for (String sql : statements) {
                if (sql.contains("?")) sendBatch(connection, sql, Integer.parseInt(arguments[0]));
                else if (!sql.isBlank()) send(connection, sql);
            }
            System.err.println((System.nanoTime() - start) / 1e9);
        }
    }

    static void send(Connection connection, String sql) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            int digest = 0;
            if (statement.execute(sql)) {
                ResultSet rows = statement.getResultSet();
                while (rows.next()) digest = 31 * digest + String.valueOf(rows.getString(1)).hashCode();
            }
            System.out.println(statement.getUpdateCount() + " " + digest);
        }
    }

    static void sendBatch(Connection connection, String sql, int rows) throws SQLException {
        connection.setAutoCommit(false);
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int row = 0; row < rows; row++) {
                statement.setInt(1, row);
                statement.setString(2, "a note");
                statement.addBatch();
            }
            System.out.println(statement.executeBatch().length);
        }
        connection.setAutoCommit(true);
    }
}
