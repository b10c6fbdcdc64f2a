"""Which real programs may shape the models, and which are sealed.

The design and its constants may be chosen by looking at the development programs. The sealed ones have no part in any
design or fit, and are only scored. A program is on one side on every card that it ran on.
"""

from typing import Literal

Part = Literal["sealed", "development"]

TRACED_PROGRAMS: dict[Part, list[str]] = {
    "sealed": ["bert", "vit", "b200-eager"],
    "development": ["qwen", "timesformer", "resnet-step", "norms", "compiled-function"],
}
"""By the ``program`` column of the data set ``tracelens``."""

_DESIGN_NETWORKS = """
    resnet50 vit_base_patch16_224 convnext_tiny efficientnet_b0 swin_tiny_patch4_window7_224
    mobilenetv3_large_100 regnety_032 densenet121 mixer_b16_224 vgg16
    resnet18 resnext50_32x4d wide_resnet50_2 seresnet50 res2net50_26w_4s inception_v3 xception41 dla60
    cspdarknet53 repvgg_b1 mobilenetv2_100 efficientnetv2_s rexnet_150 convnextv2_base poolformer_s24
    deit3_small_patch16_224 beit_base_patch16_224 eva02_small_patch14_224 cait_xxs24_224 xcit_small_12_p16_224
    pvt_v2_b2 maxvit_tiny_rw_224 mobilevit_s gmlp_s16_224
    resnet101 resnet34 resnest50d ecaresnet50d regnetx_040 dpn68 hrnet_w18 inception_resnet_v2 vgg13_bn
    ese_vovnet39b nfnet_l0 ghostnet_100 mnasnet_100 tf_efficientnet_b3 mobilenetv4_conv_medium convnext_small
    convformer_s18 vit_small_patch16_224 deit_base_patch16_224 swin_small_patch4_window7_224 twins_svt_small
    pit_s_224 coatnet_0_rw_224 resmlp_24_224
"""

# Both lists below were drawn before any network in them was run. The candidates were the networks of timm 1.0.32 that
# have 1 to 100 million parameters, and both an eager and a compiled row in the table `batches`. A family is a module of
# timm.models, and 54 families have a candidate but no network in the list above. Each gave the candidate that sorts
# first by the SHA-256 of "perfscope NAME". Sorted in the same way, the first 28 families make the first list, and the
# other 26 the second.
_ONCE_SEALED_NETWORKS = """
    skresnet50 mobilenetv5_base focalnet_small_lrf inception_v4 tiny_vit_5m_224 nasnetalarge edgenext_small_rw
    vit_relpos_base_patch16_224 haloregnetz_b shvit_s2 volo_d1_224 visformer_small resnetv2_50d_gn efficientvit_m4
    mvitv2_base samvit_base_patch16_224 naflexvit_base_patch16_gap repghostnet_111 hgnet_tiny
    legacy_seresnext101_32x4d swinv2_base_window8_256 mambaout_base nest_small tnt_s_patch16_224 rdnet_tiny
    hiera_base_224 convit_base convmixer_1024_20_ks9_p14
"""
_SEALED_NETWORKS = """
    levit_conv_512d fastvit_sa36 crossvit_18_dagger_240 inception_next_atto starnet_s3 sam2_hiera_base_plus
    efficientformerv2_s0 coat_lite_medium_384 swiftformer_s efficientformer_l3 nextvit_small efficientvit_b2
    vitamin_small_224 gcvit_xtiny pnasnet5large davit_base fasternet_t1 legacy_xception tresnet_xl
    swinv2_cr_base_224 sequencer2d_s csatv2_21m vit_tiny_r_s16_p8_384 hardcorenas_f selecsls84 repvit_m1_5
"""

ONCE_SEALED_NETWORKS = _ONCE_SEALED_NETWORKS.split()
"""Development networks that were sealed until they had been scored once. They set the width of totals' intervals."""

NETWORKS: dict[Part, list[str]] = {
    "sealed": _SEALED_NETWORKS.split(),
    "development": _DESIGN_NETWORKS.split() + ONCE_SEALED_NETWORKS,
}
"""By their names in timm."""
