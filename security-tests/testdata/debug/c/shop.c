#include <stdio.h>

int main(int argc, char **argv) {
  int price = argc * 21;
  printf("%s costs %d\n", argv[1], price); // prints
  return 0;
}
