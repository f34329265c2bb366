#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace dtrain::standin {

#ifdef __x86_64__

/// The state that a suspended fiber resumes from. Its callee-saved registers are on its stack.
struct Continuation {
  void* stack_pointer = nullptr;
};

// The switch is in assembly because swapcontext makes a system call each time, for the signal mask.
extern "C" void dtrain_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .p2align 4
  .type dtrain_switch_stacks, @function
dtrain_switch_stacks:
  pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
  ret
  .size dtrain_switch_stacks, . - dtrain_switch_stacks
  .popsection
)");

inline void switch_fibers(Continuation& from, const Continuation& to) {
  dtrain_switch_stacks(&from.stack_pointer, to.stack_pointer);
}

/// Sets a fiber up to start at `entry`, which must never return. The stack's end must be 16-byte aligned.
inline void prepare_fiber(Continuation& fiber, std::span<std::byte> stack, void (*entry)()) {
  // From the top, the stack has a null return address, the entry, and six registers.
  auto* top = reinterpret_cast<uintptr_t*>(stack.data() + stack.size());
  top[-1] = 0;
  top[-2] = reinterpret_cast<uintptr_t>(entry);
  fiber.stack_pointer = top - 8;
}

#else

using Continuation = ucontext_t;

inline void switch_fibers(Continuation& from, const Continuation& to) { swapcontext(&from, &to); }

inline void prepare_fiber(Continuation& fiber, std::span<std::byte> stack, void (*entry)()) {
  getcontext(&fiber);
  fiber.uc_stack.ss_sp = stack.data();
  fiber.uc_stack.ss_size = stack.size();
  makecontext(&fiber, entry, 0);
}

#endif

}  // namespace dtrain::standin
