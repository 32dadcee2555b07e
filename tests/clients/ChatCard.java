import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Behaves as a SystemUI chat card does: it reads only delta.content, and finds calls in it. */
public class ChatCard {
    static final Pattern CONTENT = Pattern.compile("\"content\":(null|\"((?:[^\"\\\\]|\\\\.)*)\")");
    static final Pattern CALL = Pattern.compile("<tool_call>(\\{\"name\": \"(\\w+)\".*?)</tool_call>");

    /** Arguments: the chat address, and a file of tools. */
    public static void main(String[] args) throws Exception {
        String asked = message("user", "\\u628a\\u4eae\\u5ea6\\u8c03\\u5230150");
        Matcher call = CALL.matcher(stream(args[0], asked, Files.readString(Path.of(args[1]))));
        if (!call.find()) throw new IllegalStateException("no call");
        System.out.println(call.group(1));
        String action = message("assistant", "[device action] " + call.group(2));
        String history = String.join(",", asked, action, message("tool", "brightness is 150"));
        System.out.println(stream(args[0], history, "null"));
        System.out.println(stream(args[0], "", "null"));
    }

    static String message(String role, String content) {
        return "{\"role\": \"" + role + "\", \"content\": \"" + content + "\"}";
    }

    static String stream(String address, String messages, String tools) throws Exception {
        var connection = (HttpURLConnection) URI.create(address).toURL().openConnection();
        connection.setDoOutput(true);
        String body = "{\"stream\": true, \"messages\": [" + messages + "], \"tools\": " + tools + "}";
        connection.getOutputStream().write(body.getBytes(StandardCharsets.UTF_8));
        var text = new StringBuilder();
        var input = new InputStreamReader(connection.getInputStream(), StandardCharsets.UTF_8);
        try (var lines = new BufferedReader(input)) {
            for (String line; !(line = lines.readLine()).equals("data: [DONE]"); ) {
                if (line.startsWith("data: {\"error\"")) return "error";
                Matcher content = CONTENT.matcher(line);
                // Android's optString gives "null" for a null, and so does this.
                if (content.find()) text.append(String.valueOf(content.group(2)).replace("\\\"", "\""));
            }
        }
        return text.toString();
    }
}
