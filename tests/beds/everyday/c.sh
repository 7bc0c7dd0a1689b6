# A shared library and its threaded test, with CMake and AddressSanitizer.
cat > CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.16)
project(shop C)
add_library(prices SHARED prices.c)
add_executable(check check.c)
target_link_libraries(check prices pthread)
enable_testing()
add_test(check check)
install(TARGETS prices check)
END
echo 'int twice(int number) { return 2 * number; }' > prices.c
cat > check.c <<'END'
#include <pthread.h>
int twice(int), price;
static void *work(void *unused) { price = twice(21); return 0; }
int main(void) { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); return price != 42; }
END
quietly cmake -B build
quietly cmake --build build --parallel 2
ctest --test-dir build | grep 'tests passed'
quietly cmake --install build --prefix out
find out -type f -printf '%m %p\n' | sort

# The leak checker stops the program's threads with ptrace.
echo 'int main(void) { for (int n = 0; n < 100; n++) __builtin_malloc(7); }' > leak.c
gcc -fsanitize=address leak.c -o leak
attempt ./leak 2>&1 | grep -Eo 'detected memory leaks|fatal error.*|leak: .*'
