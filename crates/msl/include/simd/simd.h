// naga includes this header. Everything that its code needs is in metal_stdlib.
