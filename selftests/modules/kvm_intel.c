// SPDX-License-Identifier: GPL-2.0
/* No emulator has a mediated vPMU. This has the name and the parameter of a KVM that does. */

#include <linux/module.h>

static bool enable_mediated_pmu;
module_param(enable_mediated_pmu, bool, 0444);

MODULE_DESCRIPTION("A stand-in for the selftests of pmuclock");
MODULE_LICENSE("GPL");
