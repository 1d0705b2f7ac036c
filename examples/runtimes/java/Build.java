import com.sun.source.util.*;
import java.io.IOException;
import java.nio.file.*;
import java.util.*;
import java.util.jar.*;
import javax.lang.model.element.*;
import javax.lang.model.util.ElementFilter;
import javax.tools.*;

/** Build SOURCE JAR: compiles a source into a runnable jar, whatever its public class is called. */
class Build {
    public static void main(String[] arguments) throws IOException {
        Path source = Path.of(arguments[0]), jar = Path.of(arguments[1]);
        Path classes = Files.createTempDirectory(Path.of(System.getenv("TMPDIR")), "classes");
        List<String> classPath = new ArrayList<>(List.of(source.getParent().toString()));
        List<String> libraries = new ArrayList<>();
        try (var found = Files.newDirectoryStream(source.getParent(), "*.jar")) {
            for (Path library : found) {
                classPath.add(library.toString());
                // Relative to where the jar will run, which is beside the tool's folder.
                String url = library.toUri().getRawPath();
                libraries.add("tool".concat(url.substring(url.lastIndexOf('/'))));
            }
        }
        var options = List.of("-proc:none", "-d", classes.toString(), "-cp", String.join(":", classPath));
        var manifest = new Manifest();
        manifest.getMainAttributes().putValue("Manifest-Version", "1.0");
        manifest.getMainAttributes().putValue("Main-Class", compile(source, options));
        manifest.getMainAttributes().putValue("Class-Path", String.join(" ", libraries));
        try (var out = new JarOutputStream(Files.newOutputStream(jar), manifest); var made = Files.walk(classes)) {
            for (Path file : made.toList()) {
                if (Files.isRegularFile(file)) {
                    out.putNextEntry(new JarEntry(classes.relativize(file).toString()));
                    Files.copy(file, out);
                }
            }
        }
    }

    /** Returns the class to run: of those that have `main`, the public one, or Main, or the first. */
    static String compile(Path source, List<String> options) {
        var file = new SimpleJavaFileObject(source.toUri(), JavaFileObject.Kind.SOURCE) {
            @Override public CharSequence getCharContent(boolean ignoreErrors) throws IOException {
                return Files.readString(source);
            }

            @Override public boolean isNameCompatible(String name, Kind kind) {
                return !name.contains("-"); // It is not a module-info or a package-info.
            }
        };
        var task = (JavacTask) ToolProvider.getSystemJavaCompiler().getTask(null, null, null, options, null, List.of(file));
        var runnable = new TreeMap<Integer, String>();
        task.addTaskListener(new TaskListener() {
            @Override public void finished(TaskEvent event) {
                if (event.getKind() != TaskEvent.Kind.ANALYZE || !event.getSourceFile().toUri().equals(file.toUri())) return;
                TypeElement type = event.getTypeElement();
                int rank = type.getModifiers().contains(Modifier.PUBLIC) ? 0 : type.getSimpleName().contentEquals("Main") ? 1 : 2;
                for (var method : ElementFilter.methodsIn(task.getElements().getAllMembers(type))) {
                    if (method.getSimpleName().contentEquals("main")) runnable.putIfAbsent(rank, type.toString());
                }
            }
        });
        if (!task.call()) System.exit(1);
        if (runnable.isEmpty()) {
            System.err.println("error: no top-level class has a main method. Add `public static void main(String[] args)`.");
            System.exit(1);
        }
        return runnable.firstEntry().getValue();
    }
}
