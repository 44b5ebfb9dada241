name: keryx
version: "1"
description: Reports tool results, model errors and spend to the Keryx hub that started this Hermes.
