// Java's two HTTP clients as they come, which know nothing of Sealpoint: java Proxied.java URL...

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

public class Proxied {
    public static void main(String[] arguments) throws Exception {
        for (String url : arguments) {
            URI uri = URI.create(url);
            System.out.println(new String(uri.toURL().openStream().readAllBytes()));
            HttpRequest request = HttpRequest.newBuilder(uri).build();
            System.out.println(HttpClient.newHttpClient().send(request, BodyHandlers.ofString()).body());
        }
    }
}
