# A jar with JUnit tests, one of which attaches a JDK tool to the running virtual machine.
echo 'public class Shop { public static void main(String[] words) { System.out.println(2 * 21); } }' > Shop.java
cat > ShopTest.java <<'END'
import static org.junit.Assert.*;
import java.net.*;
import java.nio.file.*;
import org.junit.Test;

public class ShopTest {
    @Test public void listensOnItsOwnName() throws Exception {
        try (var server = new ServerSocket(0, 1, InetAddress.getByName("localhost"))) {
            new Socket("localhost", server.getLocalPort()).close();
        }
    }
    @Test public void hasAHomeAndCertificates() throws Exception {
        assertTrue(Files.isDirectory(Path.of(System.getProperty("user.home"))));
        var store = java.security.KeyStore.getInstance(
            Path.of(System.getProperty("java.home"), "lib/security/cacerts").toFile(), (char[]) null);
        assertTrue(store.size() > 0);
    }
    @Test public void canBeInspected() throws Exception {
        var tool = new ProcessBuilder("jcmd", "" + ProcessHandle.current().pid(), "Thread.print").start();
        assertTrue(new String(tool.getInputStream().readAllBytes()).contains("canBeInspected"));
    }
}
END
export CLASSPATH=/usr/share/java/junit4.jar:classes
javac -d classes ./*.java
java org.junit.runner.JUnitCore ShopTest | grep -v '^Time'
jar --create --file shop.jar --main-class Shop -C classes Shop.class
java -jar shop.jar
