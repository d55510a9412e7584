#ifndef PLIMSOLL_TESTS_SIMULATED_CARD_MEMORY_H_
#define PLIMSOLL_TESTS_SIMULATED_CARD_MEMORY_H_

// A simulated card's memory is the host's, but only the pages that are written take any.
#include <cstddef>
#include <cstdint>

namespace plimsoll::simulated {

// Null if the card has too little. It ends at a page that cannot be touched, and a small one starts
// full of NaN.
void* AllocateOnCard(int card, int64_t bytes);
// False if AllocateOnCard did not give it.
bool FreeOnCard(void* memory);
// Whether the bytes lie within one allocation.
bool IsOnCard(const void* first, int64_t bytes);

void FillWithZeros(void* first, int64_t bytes);
// If so, they are zeros. Then a product that only warms cuBLAS up need not be computed.
bool IsUntouched(const void* first, int64_t bytes);

}  // namespace plimsoll::simulated

#endif  // PLIMSOLL_TESTS_SIMULATED_CARD_MEMORY_H_
