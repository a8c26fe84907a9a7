// Prints the largest element of a model's first output, from Java 22 or later.
//
//   hal compile resnet50.onnx --c build --extent batch=1
//   java --enable-native-access=ALL-UNNAMED Classify.java build/libmodel.so image.raw

import static java.lang.foreign.ValueLayout.*;

import java.lang.foreign.*;
import java.lang.foreign.MemoryLayout.PathElement;
import java.lang.invoke.MethodHandle;
import java.nio.file.*;

public class Classify {
  // As in model.h.
  static final StructLayout FIELD =
      MemoryLayout.structLayout(ADDRESS, ADDRESS, ADDRESS, JAVA_LONG, JAVA_LONG.withName("bytes"));
  static final StructLayout BUFFER = MemoryLayout.structLayout(ADDRESS, JAVA_LONG);

  static SymbolLookup library;

  static Object call(String name, FunctionDescriptor type, Object... arguments) throws Throwable {
    MethodHandle function = Linker.nativeLinker().downcallHandle(library.find(name).get(), type);
    return function.invokeWithArguments(arguments);
  }

  static String text(MemorySegment start) {
    return start.reinterpret(Long.MAX_VALUE).getString(0);
  }

  static void check(Object status) throws Throwable {
    if ((int) status == 0) return;
    Object cause = call("model_describe", FunctionDescriptor.of(ADDRESS, JAVA_INT), status);
    throw new IllegalStateException(text((MemorySegment) cause));
  }

  static MemorySegment buffer(Arena arena, MemorySegment data) {
    MemorySegment buffer = arena.allocate(BUFFER);
    buffer.set(ADDRESS, 0, data);
    buffer.set(JAVA_LONG, ADDRESS.byteSize(), data.byteSize());
    return buffer;
  }

  public static void main(String[] arguments) throws Throwable {
    library = SymbolLookup.libraryLookup(Path.of(arguments[0]), Arena.global());
    try (Arena arena = Arena.ofConfined()) {
      var getter = FunctionDescriptor.of(ADDRESS.withTargetLayout(FIELD), JAVA_INT);
      var output = (MemorySegment) call("model_output", getter, 0);
      long bytes = output.get(JAVA_LONG, FIELD.byteOffset(PathElement.groupElement("bytes")));
      MemorySegment image = arena.allocateFrom(JAVA_BYTE, Files.readAllBytes(Path.of(arguments[1])));
      MemorySegment logits = arena.allocate(bytes, Float.BYTES), opened = arena.allocate(ADDRESS);

      check(call("model_open", FunctionDescriptor.of(JAVA_INT, JAVA_INT, ADDRESS), 0, opened));
      MemorySegment network = opened.get(ADDRESS, 0);
      try {
        var type = FunctionDescriptor.of(JAVA_INT, ADDRESS, ADDRESS, ADDRESS);
        check(call("model_evaluate", type, network, buffer(arena, image), buffer(arena, logits)));
      } finally {
        call("model_close", FunctionDescriptor.ofVoid(ADDRESS), network);
      }

      float[] scores = logits.toArray(JAVA_FLOAT);
      int best = 0;
      for (int k = 1; k < scores.length; ++k) if (scores[k] > scores[best]) best = k;
      System.out.println(text(output.get(ADDRESS, 0)) + "[" + best + "] = " + scores[best]);
    }
  }
}
