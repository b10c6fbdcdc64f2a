"""Why a GPU lowers its clock."""

THROTTLES = {
    0x4: "the power limit",
    0x8: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "the power supply",
    0x200: "the board's limit",
    0x400: "the reliability policy",
}
"""The bits of NVML's clock event reasons that mean a slower clock under load."""
