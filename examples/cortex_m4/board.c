/* Starts the processor and calls main. Files are the host's, through semihosting. */
#include "board.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[], stack_top[];
void initialise_monitor_handles(void);
int main(void);

typedef struct {
  uint32_t control;
  uint32_t value;
  uint32_t reload;
} Timer;

/* It counts down at 25 MHz. */
#define TIMER ((volatile Timer*)0x40000000)

uint32_t nanoseconds(void) { return (UINT32_MAX - TIMER->value) * 40; }

void reset(void) {
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(bss_start, 0, bss_end - bss_start);
  TIMER->reload = UINT32_MAX;
  TIMER->control = 1;
  initialise_monitor_handles();
  const int status = main();
  fflush(NULL);
  _exit(status);
}

static void fault(void) { _exit(3); }

__attribute__((section(".vectors"), used)) static const struct {
  char* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
