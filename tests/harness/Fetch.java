import java.io.File;
import java.net.URI;
import java.security.KeyStore;
import javax.net.ssl.*;

/** Fetches a URL with Java's default trust, or with each of the stores that follow, whose size it prints. */
public class Fetch {
    public static void main(String[] arguments) throws Exception {
        if (arguments.length == 1) System.out.println(fetch(arguments[0], SSLContext.getDefault()));
        for (int at = 1; at < arguments.length; at++) {
            KeyStore store = KeyStore.getInstance(new File(arguments[at]), "changeit".toCharArray());
            TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
            trust.init(store);
            SSLContext context = SSLContext.getInstance("TLS");
            context.init(null, trust.getTrustManagers(), null);
            System.out.println(store.size() + " " + fetch(arguments[0], context));
        }
    }

    static String fetch(String url, SSLContext context) throws Exception {
        HttpsURLConnection connection = (HttpsURLConnection) URI.create(url).toURL().openConnection();
        connection.setSSLSocketFactory(context.getSocketFactory());
        try {
            return String.valueOf(connection.getResponseCode());
        } catch (SSLException refused) {
            return refused.getMessage();
        }
    }
}
