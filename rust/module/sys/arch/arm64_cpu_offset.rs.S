/* SPDX-License-Identifier: GPL-2.0 */

#include <asm/alternative-macros.h>

// Cut here.

::kernel::concat_literals!(ALTERNATIVE("mrs {0}, tpidr_el1", "mrs {0}, tpidr_el2",
				       ARM64_HAS_VIRT_HOST_EXTN))
