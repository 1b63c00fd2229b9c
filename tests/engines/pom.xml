<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.gpuslot</groupId>
  <artifactId>engines</artifactId>
  <version>0</version>
  <dependencies>
    <!-- The newest that resolves whole. From 25.04 the Kubernetes executor is a plugin, which Maven Central lacks. -->
    <dependency>
      <groupId>io.nextflow</groupId>
      <artifactId>nextflow</artifactId>
      <version>24.10.0</version>
    </dependency>
  </dependencies>
</project>
